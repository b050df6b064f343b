domain t, x
u_t = D*u_xx
