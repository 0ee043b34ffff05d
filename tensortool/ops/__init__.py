"""The operators: each checks its options, makes a plan and hands it to a back end."""
