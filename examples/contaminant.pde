# A steady source of unknown strength and place, in a square that starts clean and has absorbing walls
domain t in [0, 1], x in [0, 1], y in [0, 1]
param c > 0
param x0, y0 in [0, 1]
const w = 0.15

u_t - lap(u) = c/(2*pi*w^2) * exp(-((x - x0)^2 + (y - y0)^2)/(2*w^2))

u = 0 at t = 0
u = 0 at x = 0
u = 0 at x = 1
u = 0 at y = 0
u = 0 at y = 1
