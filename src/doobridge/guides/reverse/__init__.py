"""The reversed bridge of a field or a flow: an auxiliary bridge plus a learned residual."""
