"""The code that knows a backend or a private API. tests/backend has a contract test for each private call."""
