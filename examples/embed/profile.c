/* The diffusivity of greatest likelihood, by a scan, with the C target. */

#include <stdio.h>

#include "heat.h"

enum { SIDE = 5, GRID = SIDE * SIDE, READINGS = 40, ALL = GRID + READINGS };

static double grid[GRID][2], X[READINGS][2], y[READINGS];

/* Of the readings, given that the equation holds on the grid. */
static double negative_log_likelihood(double D)
{
    static double equation[GRID * GRID], cross[READINGS * GRID], field[READINGS * READINGS], L[ALL][ALL];
    const double hyper[heat_HYPERPARAMETERS] = {1.0, 1.5, 0.6}, noise = 0.01;
    double whitened[ALL] = {0.0}, total = 0.0;
    if (heat_covariance("pde", "pde", *grid, GRID, *grid, GRID, hyper, &D, equation)
        || heat_covariance("u", "pde", *X, READINGS, *grid, GRID, hyper, &D, cross)
        || heat_covariance("u", "u", *X, READINGS, *X, READINGS, hyper, &D, field))
        return NAN;
    /* Cholesky's factor of the joint covariance. With the grid first, the later rows are conditional on it. */
    for (int i = 0; i < ALL; i++) {
        const int row = i - GRID;
        for (int j = 0; j <= i; j++) {
            double entry = row < 0 ? equation[i * GRID + j] : j < GRID ? cross[row * GRID + j] : field[row * READINGS + j - GRID];
            for (int k = 0; k < j; k++)
                entry -= L[i][k] * L[j][k];
            L[i][j] = j < i ? entry / L[j][j] : sqrt(entry + (row < 0 ? 1e-6 : noise * noise));
        }
        if (row >= 0) {
            whitened[i] = y[row] / L[i][i];
            for (int k = GRID; k < i; k++)
                whitened[i] -= L[i][k] * whitened[k] / L[i][i];
            total += 0.5 * whitened[i] * whitened[i] + log(L[i][i]);
        }
    }
    return total;
}

int main(void)
{
    const double pi = acos(-1.0);
    double best = 0.01;
    for (int i = 0; i < GRID; i++) {
        grid[i][0] = i / SIDE / (SIDE - 1.0);
        grid[i][1] = i % SIDE / (SIDE - 1.0);
    }
    for (int i = 0; i < READINGS; i++) {
        X[i][0] = (i + 0.5) / READINGS;
        X[i][1] = fmod(0.618034 * i, 1.0);
        y[i] = exp(-0.1 * pi * pi * X[i][0]) * sin(pi * X[i][1]) + 0.014 * sin(1000.0 * i * i);
    }
    for (double D = best; D < 1.0; D *= 1.01)
        if (negative_log_likelihood(D) < negative_log_likelihood(best))
            best = D;
    printf("D = %.4f\n", best);
    return 0;
}
