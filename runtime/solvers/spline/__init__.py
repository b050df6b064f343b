"""The spline solver: collocation in space, and Radau steps in time."""
