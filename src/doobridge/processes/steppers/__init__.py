"""Time steppers: each advances one state of a process by one step."""
