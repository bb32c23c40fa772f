import numpy as np
import pandas as pd

import fastagg as fa


def test_results_show_in_notebooks_with_users_text_escaped(rng):
    X, privacy = pd.DataFrame({"<b>": rng.normal(size=40)}), fa.Privacy(1, (0, 1))
    bags = fa.Bags(np.arange(40) // 2, "<b>", False)
    released = fa.release(rng.random(40), bags)
    model = fa.fit(X, released, alpha=0)
    for shown in bags, released, model:
        assert "&lt;b&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
    assert f"<td>{model.coef[0]:.5g}</td><td>{model.stderr[0]:.5g}</td>" in model._repr_html_()
    assert "epsilon = 1" in privacy._repr_html_()
    assert "epsilon=1" in fa.privatize([0, 1], privacy)._repr_html_()
    assert "X: (9, 2)" in fa.make_isotropic(9, 2)._repr_html_()
