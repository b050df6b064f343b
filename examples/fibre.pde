# The density of fibres at angle phi, along the contracting headbox of a paper machine
domain x in [0, 1], phi in [-pi/2, pi/2]
field psi
const R = 10   # contraction ratio
const Dp = 2   # turbulent dispersion

psi_x / (1 - (1 - 1/R)*x) = Dp*psi_phi_phi + R*d(sin(2*phi)*psi, phi)
