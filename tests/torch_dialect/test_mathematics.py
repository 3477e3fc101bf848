"""`torch.linalg`, `torch.fft` and `torch.special`, held to PyTorch, and the checker held to both."""

import numpy as np
import pytest

import shapegrad.torch as dialect
from shapegrad.checker import Project, search_path
from tests.torch_dialect.comparing import assert_same, outcome

_random = np.random.default_rng(0)
ARRAYS = {
    "x": _random.uniform(-2, 2, (4, 3)),
    "p": _random.uniform(0.1, 0.9, (4, 3)),
    "a": _random.uniform(-1, 1, (2, 3, 3)) + 3 * np.eye(3),  # Not symmetric, so it shows which triangle is read.
}
_ONE_AXIS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
EXPRESSIONS = [
    *(f"linalg.{name}(a)" for name in "cholesky cond det eigvalsh inv matrix_exp slogdet svdvals diagonal".split()),
    *(f"linalg.{name}(x)" for name in "matrix_norm matrix_rank norm pinv vander vector_norm".split()),
    *("linalg.cholesky(a, upper=True)", "linalg.cholesky_ex(a).L", "linalg.cholesky_ex(a - 3 * p[:3]).info"),
    *(
        "linalg.eigh(a, 'U').eigenvectors.abs()",
        "linalg.eig(a).eigenvalues.prod(-1).real",
        "linalg.eigvals(a).sum(-1).real",
    ),
    *("linalg.svd(x, full_matrices=False).Vh.abs()", "linalg.qr(x).R", "linalg.qr(x.detach(), mode='r').Q"),
    *(
        "linalg.solve(a, x[:2])",
        "linalg.solve(a, x.T[None])",
        "linalg.solve(a[0], x, left=False)",
        "linalg.solve(a, x[0])",
    ),
    *("linalg.solve_triangular(a, x, upper=False, left=False, unitriangular=True)", "linalg.matrix_power(a, -2)"),
    *(
        "linalg.lstsq(x, p).solution",
        "linalg.lstsq(x, p[:, 0]).residuals",
        "linalg.lstsq(x, p, driver='gels').residuals",
    ),
    *(
        "linalg.norm(a, 1, dim=(0, 2), keepdim=True)",
        "linalg.matrix_norm(a, 'nuc', dim=(2, 0))",
        "linalg.cond(a.detach(), 1)",
    ),
    *(
        "linalg.vector_norm(a, 3, dim=(0, 1))",
        "linalg.matrix_rank(x, atol=2.5)",
        "linalg.pinv(a + a.mT, hermitian=True)",
    ),
    *(
        "linalg.multi_dot([x[0], a[0], x.T, p])",
        "linalg.vecdot(x, p, dim=0)",
        "linalg.cross(x, p)",
        "linalg.matmul(x, a)",
    ),
    *("linalg.tensorinv(a[0, :, None], 2)", "linalg.tensorsolve(a[0, :, None], x[0])"),
    *(f"fft.{name}(x, 5, dim=0, norm='ortho')" for name in _ONE_AXIS),
    *(f"fft.{name}2(a)" for name in _ONE_AXIS),
    *(f"fft.{name}n(a, s=(3, 4), norm='forward')" for name in _ONE_AXIS),
    *("fft.fftshift(x)", "fft.ifftshift(x, dim=1)", "fft.fftfreq(5, 0.5)", "fft.rfftfreq(6, dtype=torch.float64)"),
    *(f"special.{name}(p)" for name in "digamma entr erf erfc erfcx erfinv exp2 expit expm1 gammaln i0 i0e i1".split()),
    *(f"special.{name}(p)" for name in "i1e log1p log_ndtr logit ndtr ndtri psi round sinc".split()),
    *(f"special.{name}(9 * x)" for name in "bessel_j0 bessel_j1 spherical_bessel_j0 modified_bessel_i1".split()),
    *(f"special.{name}(p.detach() + 1, p[0])" for name in "gammainc gammaincc zeta xlog1py xlogy".split()),
    *(f"special.{name}(x, dim=0)" for name in ("softmax", "log_softmax", "logsumexp")),
    *("special.polygamma(2, p)", "special.multigammaln(p + 1, 3)", "special.zeta(2, p)"),
]


def evaluating(expression):
    return lambda torch, *tensors: eval(
        f"torch.{expression}", {**dict(zip(ARRAYS, tensors, strict=True)), "torch": torch}
    )


@pytest.mark.torch
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_gives_pytorchs_values_and_gradients(expression):
    torch = pytest.importorskip("torch")
    assert_same(*[outcome(each, evaluating(expression), ARRAYS.values()) for each in (dialect, torch)])


def test_the_checker_finds_the_shape_that_each_expression_has(tmp_path):
    lines, expected = ["import torch", *(f"{name} = torch.rand{array.shape}" for name, array in ARRAYS.items())], {}
    for expression in EXPRESSIONS:
        result = evaluating(expression)(dialect, *map(dialect.tensor, ARRAYS.values()))
        lines.append(f"r = torch.{expression}{'[0]' if isinstance(result, tuple) else ''}.unsqueeze(dim=0)")
        expected[lines[-1]] = str((1, *(result[0] if isinstance(result, tuple) else result).shape))
    (path := tmp_path / "calls.py").write_text("\n".join(lines))
    report = Project(search_path([]), raise_faults=True).check(str(path), "calls")
    assert [(lines[each.location.line - 1], each.message) for each in report.errors] == []
    found = {lines[each.line - 1]: each.shape for each in report.shapes}
    assert {line: found.get(line) for line in expected} == expected


def test_a_failed_factorisation_is_a_runtime_error_too():
    with pytest.raises(RuntimeError, match="not positive definite") as caught:
        dialect.linalg.cholesky(-dialect.eye(2))
    assert isinstance(caught.value, dialect.linalg.LinAlgError)
