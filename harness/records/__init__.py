"""The rows that commands produce. Field names are the columns of JSON, CSV and pandas; null means not measured."""
