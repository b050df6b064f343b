"""An unknown map with its band, against hIPPYlib and against DeepXDE. Times are CPU seconds."""

import json
import os
import subprocess
import time
from functools import partial
from pathlib import Path

import maps
import numpy as np
from contest import Contest
from numpy import cos, pi, sin

LENGTH, SPREAD = 0.25, 0.7  # of the true logarithm of the permeability
MESHES = (8, 12, 16, 24, 32, 48)
AS_ACCURATE = 1.05  # times the error on the finest mesh
ADAM_STEPS, NETWORK_SECONDS = 200, 240  # L-BFGS then gains far more in a second than Adam does
WANTED = 0.015  # the error at which a network is stopped, with the answer in hand

# The problem PInv of the PINNacle suite. The source is derived from the truth.
POISSON = """
    domain x in [0, 1], y in [0, 1]
    field u
    param a(x, y) > 0
    let rim = 1/(1 + x^2 + y^2 + (x - 1)^2 + (y - 1)^2)
    let wave = sin(pi*x)*sin(pi*y)
    div(a*grad(u)) = div(rim*grad(wave))
    u = 0 at boundary
    a = rim at boundary
"""


def ours(text, table, places):
    import pdekern

    return lambda: pdekern.fit(text, table).predict(places, of="a").mean


def hippylib(python, case, cells):
    """The work runs in `python`, which must import dolfin and hippylib. It answers a line with a line."""
    prefix = Path(python).parents[1]  # where conda keeps what FEniCS needs to compile its forms
    environment = os.environ | {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig"),
        "OMP_NUM_THREADS": "1",
    }
    script, pipe = Path(__file__).with_name("with_hippylib.py"), subprocess.PIPE
    rival = subprocess.Popen([python, script], stdin=pipe, stdout=pipe, text=True, env=environment)
    job = {"readings": case.table.to_numpy().tolist(), "places": case.truth[["x", "y"]].to_numpy().tolist()}
    job |= {"noise": case.noise, "length": LENGTH, "spread": SPREAD, "cells": cells}
    answer = {"seconds": 0.0}

    def work():
        print(json.dumps(job), file=rival.stdin, flush=True)
        if not (line := rival.stdout.readline()):
            raise SystemExit(f"{python} gave no answer. Can it import dolfin, hippylib and scipy?")
        answer.update(json.loads(line))
        return np.exp(answer["mean"])

    work.clock = lambda: time.process_time() + answer["seconds"]
    work.close = rival.communicate
    return work


def coarsest_mesh(python, case, error):
    """The mesh that an expert would settle on, with the answer in hand."""
    errors = {}
    for cells in MESHES:
        work = hippylib(python, case, cells)
        errors[cells] = error(work())
        work.close()
    return next(cells for cells in MESHES if errors[cells] <= AS_ACCURATE * errors[MESHES[-1]])


def true_map(x, y):
    return 1 / (1 + x**2 + y**2 + (x - 1) ** 2 + (y - 1) ** 2)


def source(x, y):
    a, along = (
        true_map(x, y),
        (2 * x - 1) * cos(pi * x) * sin(pi * y) + (2 * y - 1) * sin(pi * x) * cos(pi * y),
    )
    return 2 * pi**2 * a * sin(pi * x) * sin(pi * y) + 2 * pi * a**2 * along


def pinn(table, places, wanted=0.0):
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde
    import torch

    torch.set_num_threads(1)
    sites, truth = np.column_stack([places["x"], places["y"]]), true_map(**places)

    class Until(dde.callbacks.Callback):
        def __init__(self, deadline):
            super().__init__()
            self.deadline = deadline

        def on_epoch_end(self):
            if self.model.opt_name == "L-BFGS":
                error = maps.relative_error(self.model.predict(sites)[:, 1], truth)
                self.model.stop_training = error <= wanted or time.process_time() > self.deadline

    def residual(x, outputs, f):
        u_x, u_y, a_x, a_y = (dde.grad.jacobian(outputs, x, i, j) for i in range(2) for j in range(2))
        laplacian = dde.grad.jacobian(u_x, x, 0, 0) + dde.grad.jacobian(u_y, x, 0, 1)
        return outputs[:, 1:] * laplacian + a_x * u_x + a_y * u_y + f

    def work():
        began, square = time.process_time(), dde.geometry.Rectangle([0, 0], [1, 1])
        dde.config.set_random_seed(0)
        known = [
            dde.icbc.DirichletBC(square, lambda x: 0, lambda _, there: there, component=0),
            dde.icbc.DirichletBC(
                square, lambda x: true_map(*x.T)[:, None], lambda _, there: there, component=1
            ),
            dde.icbc.PointSetBC(np.column_stack([table["x"], table["y"]]), table["u"][:, None]),
        ]
        data = dde.data.PDE(
            square, residual, known, 1000, 200, auxiliary_var_function=lambda x: source(*x.T)[:, None]
        )
        model = dde.Model(data, dde.nn.PFNN([2, [32, 32], [32, 32], [32, 32], 2], "tanh", "Glorot uniform"))
        dde.optimizers.set_LBFGS_options(maxiter=10**6)
        dde.optimizers.LBFGS_options.update(iter_per_step=50, fun_per_step=65)  # to look at the clock
        for optimiser, rate, steps in (("adam", 1e-3, ADAM_STEPS), ("L-BFGS", None, None)):
            model.compile(optimiser, lr=rate, loss_weights=[1, 100, 100, 100], verbose=0)
            model.train(iterations=steps, callbacks=[Until(began + NETWORK_SECONDS)], verbose=0)
        return model.predict(sites)[:, 1]

    return work


def _grid(count):
    return dict(zip("xy", np.reshape(np.meshgrid(*[np.linspace(0, 1, count)] * 2), (2, -1)), strict=True))


def permeability(problems, folder, python=None):
    case = maps.make(np.random.default_rng(0), "square", "conductivity", "rough", LENGTH, SPREAD, 300, 0.01)

    def error(guess):
        """The RMS error of the logarithm, which a few high peaks do not dominate."""
        return np.sqrt(np.mean(np.log(guess / case.truth["a"].to_numpy()) ** 2))

    contenders = {"`pdekern.fit`, `predict`": partial(ours, case.model, case.table, case.truth[["x", "y"]])}
    if python:
        cells = coarsest_mesh(python, case, error)
        contenders[f"hIPPYlib, {cells} x {cells} cells"] = partial(hippylib, python, case, cells)
    yield Contest("permeability", contenders, error, clock=time.process_time)


def inverse_poisson(problems, folder):
    table, places = _grid(50), _grid(41)
    table["u"] = np.random.default_rng(0).normal(sin(pi * table["x"]) * sin(pi * table["y"]), 0.1)
    contenders = {
        "`pdekern.fit`, `predict`": partial(ours, POISSON, table, places),
        f"DeepXDE, stopped at {WANTED}": partial(pinn, table, places, WANTED),
        "DeepXDE, to the end": partial(pinn, table, places),
    }
    error = partial(maps.relative_error, truth=true_map(**places))
    yield Contest("inverse Poisson", contenders, error, once=tuple(contenders)[1:], clock=time.process_time)
