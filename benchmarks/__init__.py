"""Speed and accuracy goals, each measured against a peer or a limit in the same run."""
