# A viscous pulse that leans as it spreads
domain t in [0, 0.1], s in [0, 1]
param a
param nu > 0

u_t + a*u*u_s = nu*u_ss

u = exp(-100*(s - 0.5)^2) at t = 0
u_s = 0                   at s = 0
u_s = 0                   at s = 1
