# A LIDAR signal that spreads, drifts and grows, with nothing known of its start or its ends
domain t in [0, 20], s in [0, 40]
param D > 0
param S, A

u_t = D*u_ss + S*u_s + A*u
