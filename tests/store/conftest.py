from tests.support.postgres import location, postgres, store  # noqa: F401
