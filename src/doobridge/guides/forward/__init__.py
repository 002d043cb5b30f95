"""The forward bridge of a field or a flow: a Gaussian backward filter guides the process."""
