"""Every tolerance and budget of inference. A cost is minus a log density, so 0.5 is one sd."""

# Convergence.
TOLERANCE = 0.002  # predicted decrease at which a fit has converged; its last step is then taken linearly
FREE_TOLERANCE = 0.05  # the same with unknown functions, whose hyperparameters converge only linearly
ROUGH_TOLERANCE = 0.2  # of a start, which needs only to be ranked
NOISE_HELD = 0.04  # the change in a noise that is worth another pass over every window
SAMPLE_TOLERANCE = 3.0  # on a few windows, whose best scales are not quite the others'
SAMPLE_STEPS, SAMPLE_ROUNDS = 8, 4  # there, and the times that their points may be laid afresh
STEPS = 15  # of Gauss-Newton on one discretisation
COARSE, COARSE_STEPS = (
    30.0,
    5,
)  # after an error of so many tolerances, the next mesh only leads to a finer one
LEAST_NOISE = 1e-6  # of a series' spread: exact data are fitted no closer than the solvers can be trusted
MOST_NOISE = 10.0  # times that spread
# Of a prior on the log noise about that spread, beside an unknown function, which can pass through a few
# readings exactly. It leans to more noise by one to three degrees of freedom.
NOISE_WIDTH = 2.2
SOFT_NOISE = 3e-3  # the least under a soft equation, where less would make a rigid start
FEW_READINGS = 60  # a free field can meet so few by chance, and its log determinant then rules the search
CURVED = 0.003  # sd over scale, from which that determinant can move an estimate by a tenth of an sd

# Refinement.
ROUNDS = 30
DISCRETISATION = 0.15  # of an sd: what a finer discretisation may move an estimate by
ABSORBED = 0.1  # of a noise variance: the error allowed at the sites for each degree of freedom of the fit
# What two fits that count as the same may differ by: estimates and sds in shares of an sd, and the cost.
SAME_ESTIMATE, SAME_SD, SAME_COST = 0.3, 0.07, 3.0
SHARPER = 0.75  # of an sd: where more points took it below this, yet more are tried
CHANCE = 2.5  # sds of the difference between two fits, up to which narrower windows explain it
BIAS_LEFT = 0.5  # of what is taken out of a fit in windows, which is about two thirds of the whole
WORST_SHIFT = 2.0  # sds: past this at the limit on size, the discretisation decides the answer
WORST_ERROR = 5.0  # tolerances: past this at the limit on size, a misfit may be the discretisation's own
BLURRED = (
    0.005  # of a series' spread: larger residuals are not those of exact data, which every mesh improves
)
REWEIGHTED = 0.03  # the change in any weight or noise size at which reweighting has converged
SCORINGS, SCORED = 12, 0.02  # passes in which a free field follows working readings, and the gain left
BINNED = 0.05  # of an sd: what another pass over a long table may move an estimate by
STEEP, BENT = 0.2, 0.01  # of a series' spread: the field's sd in a bin, and its shift, past which it is split

# The data alone.
QUICK_SITES, QUICK_STEPS = 80, 3  # of the regression that gives the first start, which is usually enough
SITES, FREE_SITES = 200, 500  # of a careful one, and of one that must also give the missing conditions
RESOLVED = 0.03  # of a series' spread: a regression that leaves less follows the signal, whatever the noise
SURVEYED_RUNS = 8  # that give starts
OPENING = 12.0  # lengths of the field in the first stretch: two or three cycles, which leave one peak
LENGTHEN = 2.5  # from one stretch to the next, over which a phase error stays small
WINDOW = 32.0  # lengths of the field in a window, whose free faces then have about 130 nodes each

# The search.
ROUGH_MESH = 0.05  # of a series' spread: the error of the mesh on which a trusted start is climbed from
NEAR = 0.3  # of a series' spread: residuals below this show that the right peak may be near
CLOSE = 0.1  # the same, below which a wrong peak is rare
AT_NOISE = 1.2  # times the noise of the data alone, which is itself known to about a tenth
ABOVE_NOISE = 2.0  # times the noise of the data alone: a fit that leaves more has not finished searching
CORRELATED = 8.0  # the same for noise whose neighbours have a correlation of up to 0.98
UNEXPLAINED = 0.7  # of a series' spread: a fit that leaves more of a plain signal is refused
SEARCH_ROUNDS, FREE_ROUNDS = 6, 2  # of random starts, and with unknown faces, where each costs far more
FLAT_ROUNDS = 2  # more, before a parameter is called unidentifiable
CONFIRMED = 4  # starts that must reach the same poor fit before it counts as the best
NEARLY = 7.0  # the cost above the best at which another mode still matters to a 99.9% interval
OUTCLASSED = 30.0  # the same on first meshes, whose error adds to the difference
MOST_MODES = 12
EXCHANGED = 8  # parameters whose pairs are exchanged in the hunt for twins, which takes 28 solves
WEAK = 0.1  # sd over scale, from which a parameter may have another peak

# Diagnosis.
UNIDENTIFIABLE = 30.0  # sd over scale, beyond which a direction is flat but for discretisation and rounding
NONLINEAR = 0.02  # sd over scale, from which a profile may differ from its quadratic by a few percent
NOISE_SHARE, NOISE_SHARE_ALONE = 1 / 8, 0.4  # of the information that noise in a free field may account for
WHITE = 0.9  # the prior probability of white noise, at which it loses 2% in width
FALSE_ALARM = 0.003  # of each test of the residuals
EXACT = 2e-4  # of a series' spread: smaller residuals may be the solver's own
