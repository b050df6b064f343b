"""The solvers' tolerances and budgets."""

# Memory, in doubles. Each is checked before allocating, and together they keep a fit under about 3 GB.
KEPT_FACTORS = 70_000_000  # of a mesh's banded factors; past this, a step is factorised again when needed
MOST_FACTORS = 400_000_000  # made in one sweep, which bounds its time
MOST_VALUES = 12_000_000  # of the terms at every collocation point, which are held about ten times over
MOST_RESPONSES = 60_000_000  # of the field's coefficients by the unknowns, or of the Jacobian at the sites
TOO_LARGE = "the mesh reached its limit on size"

# Time steps. The local error is the step polynomial's highest Chebyshev term, over the field's range.
LOCAL_ERROR = 3e-3  # five steps a period, at which a wave is damped by under 1e-4 a period
STEPS_PER_READING = 6  # and LEAST_STEPS more: a trial solution that needs more cannot be what was measured
LEAST_STEPS = 100
PATIENCE = 30  # times as many, for a start that is likely to be right
MOST_STEPS = 200_000
SWITCH_WIDTH = 1e-7  # of a jump in an ordinary equation, which steps are placed to resolve
FRONT_WIDTH = 0.03  # of a jump on a front in space, at first; it is halved with the mesh
STRETCHES = (0.02, 0.06, 0.15, 0.3, 0.45, 0.6, 0.8, 1.0)  # ever less diffusion, on the way to a steady field
ACCEPTED_ERROR = 2e-3  # of a simulated field's range, if the limit on size comes before a smaller one

# The first mesh.
FAR = 1e4  # an infinite end stands this many widths of the data away, and further if the field reaches it
FARTHEST = 1e20
CUT = 1e-3  # a limit is taken at this fraction of the way to the nearest reading
GROWTH = 3.0  # of neighbouring elements towards such ends
NODES_PER_ELEMENT = 4  # of an unknown function: as many as the element has collocation points

# The kernel solver. Nuggets are shares of a row's prior variance.
MOST_COLLOCATION = 2500  # rows of the equations, and as many again of the conditions: a factor takes a second
SHORTEST = 0.6  # of the length that points were laid for: the least that they can follow
LEAST_NUGGET = 1e-10  # below this, rounding error decides the factorisation
WORST_RESIDUAL = 0.1  # of the equation's terms, between the points, beyond which a field is not reported
# Points and nugget of the soft equations that lead up to a fit. A soft equation has few false minima.
RELAXATIONS = ((500, 1e-3), (900, 1e-4), (1400, 1e-5), (2000, 1e-6))
SETTLED_GAIN = 8.0  # of a step in the hyperparameters: more, as in meeting conditions, calls for another
PILOT_POINTS = 900  # on the patch of a large domain that gives the starts

# Its windows. Rows are collocation points and sites together, and the time for each grows as their square.
WINDOW_ROWS, MOST_WINDOW_ROWS = 1800, 5000  # at first, and when widened: a factor then takes a second
SAMPLE_ROWS = 1800  # of each window on which the hyperparameters are chosen
SHARP_TOLERANCE = 2.0  # of convergence: a last step of two sds in sharp estimates is still linear
RECUT = 1.25  # sds that other windows may move an estimate by, since each has lengths of its own
# At first, for a cell of one length along each of 0 to 4 coordinates. With half as many, sds are doubled.
WINDOW_POINTS = (1.0, 4.0, 4.0, 1.5, 0.7)
LEAST_WINDOW_SITES = 30  # fewer could all be met by the window's unknown faces
# Of a field's prior over its spread squared, if it is read and if not. The nugget grows with it, so a vast
# one would let a fit escape its equations.
MOST_VARIANCE = (100.0, 1000.0)
SEAM = 0.3  # of a length: how far to each side of a cut two windows' fields are blended

# With conditions missing, few sites go to the kernel solver, whose prior then says more.
FEW_SITES = 60
FEW_STEADY_SITES = 1000  # a steady field is smooth inside

# The finite elements.
# At one time, by the coordinates in space and whether it evolves. Its factors then take seconds.
MOST_COEFFICIENTS = {(2, False): 250_000, (2, True): 60_000, (3, False): 40_000, (3, True): 10_000}
MOST_FIELD = 12_000_000  # coefficients at all times
MOST_TRIANGLES = 40_000
EXPENSIVE = 5000  # the effort of a first solution, from which it takes over a twentieth of a second
