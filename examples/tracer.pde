# A tracer stepped on at the inlet of a long column
domain t in [0, 12], x in [0, inf)

c_t + v*c_x = D*c_xx

c = 0  at t = 0
c = 1  at x = 0
