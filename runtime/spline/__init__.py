"""The spline solver: collocation at Gauss points in space and Radau points in time."""
