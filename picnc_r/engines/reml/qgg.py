"""The R engine for REML: qgg, on kernels written out for the records."""

import numpy as np

from picnc_r.engines.reml.blocks import inseparable_terms
from picnc_r.engines.reml.model import Fit, Model, Term, WarmStart
from r_bridge import qgg


class QggReml:
    in_r = True

    def fit(self, model: Model, *, reported: bool = False, start: np.ndarray | None = None) -> Fit:
        # qgg has one residual variance; dividing each record by its scale makes that true.
        root = model.residual_scale**-0.5
        both = 1.0 if np.all(root == 1) else np.outer(root, root)
        kernels = {term.name: model.record_kernel(term) * both for term in model.terms}
        value = qgg.greml(model.y * root, model.fixed * root[:, None], kernels, start, reported)
        from_r: dict[str, object] = {"own_steps": int(value["own_steps"][0])}
        if reported:
            plain, names = value["uncorrected"], [*kernels, "residual"]
            from_r["fit"] = value["fit"]
            from_r["uncorrected"] = plain and {
                "variances": dict(zip(names, plain["variances"].tolist(), strict=True)),
                "llik": float(plain["llik"][0]),
            }
        loglik = float(value["loglik"][0] + np.log(root).sum())
        estimates = value["variances"], value["covariance"], value["at_boundary"]
        return Fit(*estimates, loglik, value["effects"], value["py"] * root, from_r)

    def refitter(self, model: Model) -> "QggRefitter":
        return QggRefitter(self, model)

    def seconds(self, model: Model) -> float:
        return 15 * (4e-11 * len(model) ** 3 + 1e-8 * model.parameters * len(model) ** 2) + 0.01

    def bytes(self, model: Model) -> float:
        return 8.0 * (3 * len(model.terms) + 8) * len(model) ** 2


class QggRefitter:
    def __init__(self, engine: QggReml, model: Model) -> None:
        self._engine, self._model, self.base = engine, model, engine.fit(model)

    def fit_with(self, term: Term, warm: WarmStart) -> Fit:
        position = len(self._model.terms)
        model = self._model.with_terms([*self._model.terms, term])
        if inseparable_terms(model):
            return self.base.with_null_term(position)
        guess = np.insert(self.base.variances, position, self.base.variances[-1] / term.size / 20)
        return warm.learn(guess, self._engine.fit(model, start=warm.corrected(guess)))
