"""The law of a process on a tree, given observations at its nodes. A series is a tree with no
forks.
"""
