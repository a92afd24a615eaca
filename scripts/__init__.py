"""Set-up, linters and the test driver behind the Makefile."""
