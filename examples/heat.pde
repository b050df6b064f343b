# Heat in a rod, with nothing known of its start or its ends
domain t in [0, 1], x in [0, 1]

u_t = u_xx
