"""Any text ends soon, in a System or in a ModelError with a place."""

import time

import pytest
import sympy as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pdekern import ModelError
from pdekern.compiler.read.arithmetic import EXTREMES, FUNCTIONS
from pdekern.compiler.read.reader import read
from pdekern.compiler.system import MAX_ORDER, jets_in

seeded = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def chain(step: str, length: int) -> str:
    lets = [f"let a{i + 1} = {step.replace('@', f'a{i}')}" for i in range(length)]
    return "; ".join(["u_t = u_x", "let a0 = u", *lets])


TOO_MUCH = {
    "characters": ("u_t = u #" + "-" * 10**7, "longer than 100000"),
    "tokens": ("u_t = u" + " + u" * 3000, "more than 4000"),
    "name": ("u_t = " + "a" * 90_000, "longer than 64"),
    "brackets": ("u_t = " + "(" * 1500 + "u" + ")" * 1500, "nested"),
    "signs": ("u_t = " + "-" * 3000 + "u", "nested"),
    "tower": ("u_t = u*9^9^9^9", "exponent"),
    "power of a power": ("u_t = ((1 + u)^999)^999", "exponent"),
    "power through exp": ("u_t = exp(1e12*log(3*u))", "exponent"),
    "overflow": ("u_t = u*exp(exp(exp(9)))", "range of floating point"),
    "digits": ("u_t = u" + "".join(f" + 1/(1e300 + {i})" for i in range(450)), "too large"),
    "squared digits": (chain("@*@", 40).replace("a0 = u", "a0 = 1.0000001"), "digits"),
    "order": ("u_t = u_" + "x" * (MAX_ORDER + 1), "order"),
    "order of d": ("u_t = d(sin(x), x, 1e15)", "order"),
    "functions": ("u_t = " + "tanh(" * 20 + "u" + ")" * 20, "nested too deeply"),
    "tests": ("u_t = if(" + " and ".join(f"t < {i}" for i in range(900)) + ", 1, 0)", "comparisons"),
    "cases": ("u_t = sqrt(" + "*".join(f"if(t < {i}, 2, u)" for i in range(18)) + ")", "too large"),
    "doubling lets": (chain("@*(@ + 1)", 200), "too large"),
    "deep lets": (chain("x*@ + 1", 300), "nested too deeply"),
    "product rule": ("u_t = d(" + "*".join(f"(u + {i})" for i in range(600)) + ", x)", "too large"),
    "chain rule": ("domain t, x, y; u_t = d(1/(1 + exp(u)), x, 8, y, 8)", "too large"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_limits_are_refused_quickly(case: str) -> None:
    text, said = TOO_MUCH[case]
    start = time.process_time()
    with pytest.raises(ModelError, match=said):
        read(text)
    assert time.process_time() - start < 6  # unlimited, these would run for minutes


def test_large_real_models_are_within_the_limits() -> None:
    cahn_hilliard = "domain t, x, y, z; let mu = log(c/(1 - c)) - k*lap(c); c_t = div(c*(1 - c)*grad(mu))"
    assert max(sum(jet.orders) for jet in jets_in(read(cahn_hilliard).equations[0].expression)) == 4
    richards = (
        "let m = 1 - 1/n; let S = (1 + abs(alpha*h)^n)^-m; let K = Ks*sqrt(S)*(1 - (1 - S^(1/m))^m)^2\n"
        "domain t, x, y, z; field h; S_t = div(K*grad(h + z))"
    )
    assert len(read(richards).parameters) == 3
    layers = "".join(f"if(x < {i}, k{i}, " for i in range(20)) + "1" + ")" * 20
    assert len(read(f"u_t = {layers}*u_xx").parameters) == 20
    network = "\n".join(f"c{i}_t = D{i}*c{i}_xx + k{i}*c{(i + 1) % 100} - 0.1234*c{i}^2" for i in range(100))
    assert len(read(network).equations) == 100


def test_a_long_decimal_exponent_stays_cheap() -> None:
    start = time.process_time()
    assert read("u_t = u_xx + max(u - a^cosh(x^0.123456789), 1)^2*d(tanh(u^0.123456789), x, 2)").equations
    assert time.process_time() - start < 6  # unlimited, these would run for minutes


def check_outcome(text: str) -> None:
    try:
        system = read(text)
    except ModelError as error:
        assert error.cause and error.fix and str(error)
        assert error.excerpt in text
        assert error.line >= 1 and error.width >= 1
        assert 1 <= error.column <= len(error.excerpt) + 1
    else:
        for relation in system.relations:
            assert not relation.expression.has(sp.I, sp.zoo, sp.nan, sp.oo, sp.DiracDelta, sp.Derivative)
            assert {symbol.name[0] for symbol in relation.expression.free_symbols} <= set("xpfi")
        assert all(jets_in(relation.expression) for relation in system.equations)


MODEL = (
    'domain t in [ 0 , 3 ] days since "2024-03-01" , x in [ 0 , 1 ] \n field u \n const L = 1 \n '
    "param a > 0 = 1 ~ normal( 1 , 2 ) \n let q = - a * d( u , x , 1 ) \n "
    "du/dt + q_x = lap( u ) ^ 2 + if( 0 < t < 1 , 1 , 0 ) \n dn( u ) = a at x = L and t < 2"
)
WORDS = MODEL.split(" ")
WHOLE_LANGUAGE = (
    "domain t , x in [ -1 , 1 ] , y \n where x ^ 2 + y ^ 2 <= 1 \n runs by sample \n const Q per run \n "
    "input f( t ) steps \n param k( x ) > 0 \n param a , s per run \n noise u , m ~ student( s , df = 3 ) \n "
    "let m = a * integral( u , x , 0 , 1 ) + Q at y = 0 \n u_t = d( if( x < 0 , a , k ) * u_x , x ) \n "
    "dn( u ) = k_x + f( t ) at x ^ 2 + y ^ 2 = 1 and y > 0"
)
EXPERIMENT = WHOLE_LANGUAGE.split(" ")
OTHER_WORDS = "periodic per run inf pi e d ∂ ∇ Δ ² ' ; # _ / ½ d/dx grad( div( u_ 1e308"
substitutes = st.sampled_from([*WORDS, *OTHER_WORDS.split(), ""])

formulas = st.recursive(
    st.sampled_from(
        [
            "u",
            "u_x",
            "x",
            "t",
            "a",
            "k",
            "f",
            "0",
            "1",
            "-1",
            "2",
            "0.37",
            "pi",
            "0.123456789",
            "999",
            "1e300",
            "1e-300",
        ]
    ),
    lambda inner: st.one_of(
        st.builds("({}){}({})".format, inner, st.sampled_from("+-*/^"), inner),
        st.builds("{}({})".format, st.sampled_from([f for f in FUNCTIONS if f not in EXTREMES]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(list(EXTREMES)), inner, inner),
        st.builds("if({} < {}, {}, {})".format, inner, inner, inner, inner),
        st.builds("d({}, x)".format, inner),
        st.builds("d(if(x < 1, {}, 2)*u_x, x)".format, inner),
        st.builds("integral({}, x, 0, 1)".format, inner),
    ),
    max_leaves=12,
)


@seeded
@given(st.text(max_size=30), st.sampled_from(["", "u_t = ", "u_t = u at ", "param ", "domain "]))
def test_any_characters(text: str, start: str) -> None:
    check_outcome(start + text)


@seeded
@given(st.dictionaries(st.integers(0, len(WORDS) - 1), substitutes, max_size=3))
def test_a_model_with_words_changed(changes: dict[int, str]) -> None:
    check_outcome(" ".join(changes.get(i, word) for i, word in enumerate(WORDS)))


@seeded
@given(
    st.dictionaries(
        st.integers(0, len(EXPERIMENT) - 1), substitutes | st.sampled_from(EXPERIMENT), max_size=2
    )
)
def test_an_experiment_with_words_changed(changes: dict[int, str]) -> None:
    check_outcome(" ".join(changes.get(i, word) for i, word in enumerate(EXPERIMENT)))


USES = ["u_t = u_xx + @", "u_t = @", "u_t = u_xx; let m = @", "u_t = u_xx; where @ < y; dn(u) = 0 at @ = y"]


@seeded
@given(formulas, st.sampled_from(USES))
def test_any_formula(formula: str, use: str) -> None:
    declared = "domain t, x, y; field u, v; param a, k(x); input f(t) steps; v_t = a*k*f; "
    check_outcome(declared + use.replace("@", formula))
