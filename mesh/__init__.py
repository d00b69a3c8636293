"""The rules of the federation, as a state machine with no I/O."""
