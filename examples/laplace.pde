# A steady field on the unit square, with nothing known of its boundary
domain x in [0, 1], y in [0, 1]

u_xx + u_yy = 0
