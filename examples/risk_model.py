"""Model the risk that a tumour is malignant: odds ratios, and a picture of the decision boundary.

The data is the Wisconsin breast cancer set that comes with scikit-learn. Needs matplotlib.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import fastlr

FEATURES = ["mean radius", "mean texture"]

data = load_breast_cancer()
X = data.data[:, np.isin(data.feature_names, FEATURES)]
diagnosis = data.target_names[data.target]

# p-values need a fit with no penalty. The odds are those of the second class, "malignant".
model = fastlr.LogisticRegression(C=np.inf).fit(X, diagnosis)
summary = model.summary(X, diagnosis, feature_names=FEATURES)
print(summary, end="\n\n")
for j, name in enumerate(FEATURES, 1):  # the intercept comes first
    ratio, (low, high) = summary.odds_ratio[j], summary.odds_ratio_conf_int[j]
    print(f"One more unit of {name} multiplies the odds by {ratio:.2f} ({low:.2f} to {high:.2f}).")

grid = np.meshgrid(*np.linspace(X.min(axis=0) - 1, X.max(axis=0) + 1, 200).T)
risk = model.predict_proba(np.reshape(grid, (2, -1)).T)[:, 1].reshape(grid[0].shape)

figure, ax = plt.subplots(layout="constrained")
shading = ax.contourf(*grid, risk, np.linspace(0, 1, 11), cmap="RdBu_r", alpha=0.3)
figure.colorbar(shading, label="Risk of malignancy")
ax.contour(*grid, risk, [0.5], colors="black")
for label, color, marker in ("benign", "tab:blue", "o"), ("malignant", "tab:red", "^"):
    ax.scatter(*X[diagnosis == label].T, s=12, color=color, marker=marker, label=label)
ax.set(xlabel=FEATURES[0], ylabel=FEATURES[1], title="The line is a risk of 50%")
ax.legend()
figure.savefig("risk_model.png", dpi=120)
print("\nSaved the decision boundary as risk_model.png.")
