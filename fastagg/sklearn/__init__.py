"""scikit-learn estimators that learn from bag labels and predict single rows.

`y` holds each row's bag label, and `bags` each row's bag. To tune them, turn on metadata routing
and use `BagKFold` and `bag_scorer`. A bag that is split across folds biases the fit, and a scorer
such as "r2" compares single rows with bag labels, which favours ruinous models.

>>> import numpy as np, sklearn
>>> from sklearn.model_selection import GridSearchCV
>>> X, bags = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) // 4
>>> y = (np.bincount(bags, X[:, 0]) / 4)[bags]
>>> grid = {"alpha": [0.001, 10]}
>>> search = GridSearchCV(AggregateRegressor(), grid, cv=BagKFold(), scoring=bag_scorer)
>>> with sklearn.config_context(enable_metadata_routing=True):
...     search.fit(X, y, bags=bags).best_params_
{'alpha': 0.001}
"""

from fastagg._utils.errors import needs_extra

with needs_extra("sklearn", "fastagg.sklearn"):
    from fastagg.sklearn._estimators import AggregateClassifier, AggregateRegressor
    from fastagg.sklearn._selection import BagKFold, BagScorer, bag_scorer

__all__ = ["AggregateClassifier", "AggregateRegressor", "BagKFold", "BagScorer", "bag_scorer"]
