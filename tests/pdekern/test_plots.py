"""Which panels each kind of experiment gets, and whether they show the right numbers."""

import io
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from stand_in_fit import StandInFit

from pdekern import DataError
from pdekern.plots import plot_fit, plot_pairs, plot_trace

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def no_display():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def heat(t, x, run=None):
    return np.exp(-t) * np.sin(np.pi * x)


def grid(**steps):
    steps = {name: np.linspace(0, 1, each) if np.isscalar(each) else each for name, each in steps.items()}
    return dict(zip(steps, np.meshgrid(*steps.values(), indexing="ij"), strict=True))


def panels(figure):
    return {axes.get_title("left"): axes for axes in figure.axes}


def legend_of(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_a_grid_gets_profiles_and_maps_of_the_right_values():
    shown = panels(plot_fit(StandInFit(grid(t=20, x=15), {"u": heat})))
    assert list(shown) == ["u: readings and fit (6 of 20 times)", "u: fit", "u: uncertainty", "u: residuals"]
    profiles, field, _, residuals = shown.values()
    for name, curve, dots in zip(legend_of(profiles), profiles.lines[::2], profiles.lines[1::2], strict=True):
        t = float(name.removeprefix("t = "))
        assert curve.get_ydata() == pytest.approx(heat(t, curve.get_xdata()), abs=1e-3)
        assert dots.get_ydata() == pytest.approx(heat(t, dots.get_xdata()), abs=0.08)
    corners = field.collections[0].get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert (field.get_xlabel(), field.get_ylabel()) == ("t", "x")
    assert np.allclose(field.collections[0].get_array(), heat(centres[..., 0], centres[..., 1]))
    assert residuals.collections[0].get_array().std() == pytest.approx(0.02, rel=0.2)


def test_a_few_sensors_are_drawn_against_time():
    shown = panels(plot_fit(StandInFit(grid(t=40, x=[0.1, 0.5]), {"u": heat})))
    assert legend_of(shown["u: readings and fit"]) == ["x = 0.1", "x = 0.5"]
    assert shown["u: readings and fit"].get_xlabel() == shown["u: residuals"].get_xlabel() == "t"


def test_scattered_sites_in_a_disc():
    x, y = RANDOM.uniform(-1, 1, (2, 100))
    sites = {"x": x[x**2 + y**2 < 1], "y": y[x**2 + y**2 < 1]}
    fit = StandInFit(sites, {"u": lambda x, y, run: x * y}, inside=lambda x, y: x**2 + y**2 <= 1)
    shown = panels(plot_fit(fit))
    assert shown["u: readings and fit"].get_xlabel() == "fitted u"
    assert 0.1 < shown["u: fit"].collections[0].get_array().mask.mean() < 0.3


def in_washer(x, y, z=0):
    return (np.hypot(x, y) <= 1) & (np.hypot(x, y) >= 0.3)


def test_maps_are_cut_to_the_true_outline():
    radius, angle = np.r_[[1] * 4, RANDOM.uniform(0.3, 1, 40)] - 1e-9, np.arange(44) * np.pi / 2
    sites = {"x": radius * np.cos(angle), "y": radius * np.sin(angle)}
    formulas = {"u": lambda x, y, run: x, "K": lambda x, y, run: 0 * x + 5}
    figure = plot_fit(StandInFit(sites, formulas, unknowns={"K": "xy"}, inside=in_washer))
    shown = panels(figure)
    for title in ("u: fit", "u: residuals", "K(x, y): uncertainty"):
        radii = np.hypot(*shown[title].patches[0].get_path().vertices.T)
        assert np.minimum(abs(radii - 1), abs(radii - 0.3)).max() < 1e-3 and np.ptp(radii) > 0.69
    doubt = shown["K(x, y): uncertainty"]
    assert len(doubt.lines[0].get_xdata()) == 44
    assert doubt.collections[0].get_array().mean() == pytest.approx(0.02 * (0.05 + 0.3 * 5) / 5)
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1]
    for place, is_blank in {0.27: True, 0.33: False, 0.97: False, 1.03: True}.items():
        column, row = shown["u: fit"].transData.transform([place * 0.8, place * 0.6]).astype(int)
        assert np.all(pixels[row, column] == 255) == is_blank


def test_a_map_in_three_coordinates_is_sliced_with_its_uncertainty():
    sites = dict(zip("xyz", RANDOM.uniform(0.3, 0.7, (3, 60)), strict=True))
    formulas = {"u": lambda x, y, z, run: x, "K": lambda x, y, z, run: 1 + z}
    shown = panels(plot_fit(StandInFit(sites, formulas, unknowns={"K": "xyz"}), of="K"))
    slices = [axes for title, axes in shown.items() if "uncertainty at" in title][-4:]
    assert len({axes.collections[0].get_clim() for axes in slices}) == 1
    marked = {x for axes in slices for x in axes.lines[0].get_xdata()}
    assert len(marked) >= 58 and all(len(axes.lines[0].get_xdata()) < 30 for axes in slices)


def test_readings_in_a_corner_of_the_domain_get_a_close_up():
    fit = StandInFit(grid(x=5, y=5), {"u": lambda x, y, run: x})
    fit.box = np.array([[-100.0, -100], [100, 100]])
    shown = panels(plot_fit(fit))
    assert shown["u: fit"].get_xlim() == (-0.5, 1.5)
    assert shown["u, whole domain: fit"].get_xlim() == (-100, 100)


@pytest.mark.parametrize(("family", "scale"), [("lognormal", "log"), ("normal", "linear")])
def test_decades_get_logarithmic_axes_unless_noise_hides_the_small_readings(family, scale):
    fit = StandInFit(
        {"t": np.geomspace(0.001, 10, 30)}, {"s": lambda t, run: t}, noises={"s": (family, None)}
    )
    curve, residuals = plot_fit(fit).axes
    assert (curve.get_xscale(), curve.get_yscale()) == ("log", scale)
    assert residuals.lines[0].get_ydata().std() == pytest.approx(0.02, rel=0.4)


@pytest.mark.parametrize(("family", "half"), [("normal", 1.96), ("student", 2.776)])
def test_the_band_of_readings_follows_the_noise(family, half):
    fit = StandInFit(grid(t=9), {"u": lambda t, run: 0 * t}, noises={"u": (family, None)}, sd=1.0)
    of_fit, of_readings = (band.get_paths()[0].vertices[:, 1] for band in plot_fit(fit).axes[0].collections)
    assert (of_fit.max(), of_readings.max()) == pytest.approx((1.96 * 0.05, half), rel=0.01)


def test_sensors_a_hidden_field_and_an_unknown_function():
    formulas = {"T": heat, "T1": lambda t, run: heat(t, 0.1), "end": lambda run: 1, "k": lambda x, run: 1 + x}
    lets = {"T1": {"x": 0.1}, "end": {"t": 1, "x": 0.5}}
    fit = StandInFit(grid(t=9, x=2), formulas, ["T1", "end"], lets, {"k": ["x"]})
    assert list(panels(plot_fit(fit))) == [
        "T1: readings and fit",
        "T1: residuals",
        "end: readings and fit",
        "T, not read directly",
        "T: fit",
        "T: uncertainty",
        "k(x), an unknown function",
    ]
    assert len(plot_fit(fit, of="k").axes) == 1
    with pytest.raises(DataError, match="cannot plot 'q'"):
        plot_fit(fit, of="q")


@pytest.mark.parametrize("names", ["txy", "txyz"])
def test_more_coordinates_are_sliced(names):
    sites = dict(zip(names, RANDOM.uniform(0, 1, (len(names), 50)), strict=True))
    shown = panels(plot_fit(StandInFit(sites, {"u": lambda run, **at: sum(at.values())})))
    snapshots = [axes for title, axes in shown.items() if title.startswith("u at t = ")]
    assert len(snapshots) == 4
    assert len({axes.collections[0].get_clim() for axes in snapshots}) == 1
    assert (snapshots[0].get_xlabel(), snapshots[0].get_ylabel()) == ("x", "y")


def test_runs_share_a_curve_and_their_labels_stay_text():
    labels = [r"$\bad{$", "_hidden", *"abcdefghij"]
    fit = StandInFit(
        grid(t=9, sample=labels), {"u": lambda t, run: t}, noises={"u": ("normal", ("column", "s"))}
    )
    figure = plot_fit(fit)
    figure.savefig(io.BytesIO(), dpi=30)
    assert legend_of(figure.axes[0])[:2] == [r"sample = \$\bad{\$", "sample = _hidden"]
    assert "Runs not shown: 2" in figure.get_supxlabel()
    assert "standard deviations" in figure.axes[1].get_ylabel()
    assert legend_of(plot_fit(fit, run="j").axes[0]) == ["sample = j"]
    with pytest.raises(DataError, match="no run 'z'"):
        plot_fit(fit, run="z")


def test_the_work_does_not_grow_with_the_rows():
    fit = StandInFit(grid(t=500, x=500), {"u": heat})
    assert "u: residuals (6,000 of 250,000)" in panels(plot_fit(fit))
    assert fit.points_predicted < 20_000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sites", [grid(t=1, x=1), grid(t=9, x=1)])
def test_a_flat_exact_field_on_a_single_line_is_drawn(sites):
    plot_fit(StandInFit(sites, {"u": lambda t, x, run: 0 * t}, sd=0.0)).savefig(io.BytesIO(), dpi=30)


def test_the_band_of_an_unknown_function_keeps_to_its_bounds():
    fit = StandInFit(grid(x=9), {"u": lambda x, run: x, "k": lambda x, run: x}, unknowns={"k": "x"}, sd=1.0)
    assert plot_fit(fit, of="k").axes[0].collections[0].get_paths()[0].vertices[:, 1].min() == 0


def test_what_cannot_be_predicted_costs_only_its_own_panel():
    figure = plot_fit(StandInFit(grid(t=9), {"u": lambda t, run: t, "v": None}, ["u"]))
    assert figure.number in pyplot.get_fignums()
    assert figure.axes[0].lines
    assert "cannot predict v" in figure.axes[2].texts[0].get_text()


def test_draws_are_traced_and_paired():
    draws = RANDOM.normal(size=(2, 50))
    posterior = SimpleNamespace(draws={"a": draws, "b[$]": -draws, "c": 0 * draws, "u": np.zeros((2, 50, 3))})
    trace, pairs = plot_trace(posterior), plot_pairs(posterior)
    assert [axes.get_ylabel() for axes in trace.axes[::2]] == ["a", r"b[\$]", "c"]
    assert np.array_equal([line.get_ydata() for line in trace.axes[0].lines], draws)
    assert [text.get_text() for axes in pairs.axes for text in axes.texts] == ["r = −1.00"]
    pairs.savefig(io.BytesIO(), dpi=30)
    assert len(plot_pairs(posterior, ["a"]).axes) == 1
    with pytest.raises(DataError, match="no draws of 'u'"):
        plot_trace(posterior, ["u"])


@pytest.mark.parametrize("end", [86_400, 864_000])
def test_long_tick_labels_stay_apart(end):
    figure = plot_fit(StandInFit(grid(t=np.linspace(0, end, 40), x=4), {"u": lambda t, x, run: x + t / end}))
    figure.draw_without_rendering()
    for axes in figure.axes:
        ends = np.array([text.get_window_extent().intervalx for text in axes.get_xticklabels()])
        assert np.all(ends[1:, 0] - ends[:-1, 1] > 8)
