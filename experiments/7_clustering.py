"""Supervised beside unsupervised: how much of a diagnosis can be found without the labels?"""

from statistics import mode

import numpy as np
import output
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import jaxml

out = output.folder(__doc__)

data = load_breast_cancer()
diagnosis = data.target_names[data.target]
X, X_test, y, y_test = train_test_split(
    data.data[:, :2], diagnosis, test_size=0.5, stratify=diagnosis, random_state=0
)

classifier = jaxml.fit(jaxml.logistic(X, y, scale="std"))
found = jaxml.kmeans(X, 2, scale="std", seed=0).centroids
# The numbering is arbitrary: order the clusters by radius, so that the two pictures' colours match.
clustering = jaxml.kmeans(X, 2, scale="std", init=found[found[:, 0].argsort()])

# Clusters have no names. Only to score them, each takes its commonest training label.
names = np.array([mode(y[clustering.labels == k]) for k in (0, 1)])
supervised = classifier.score(X_test, y_test)
unsupervised = np.mean(names[clustering.predict(X_test)] == y_test)
guessing = max(np.mean(y_test == name) for name in data.target_names)

print(f"Share of {len(y_test)} held-out tumours diagnosed rightly from nucleus radius and texture:")
print(f"  {supervised:.1%} with labels (logistic regression)")
print(f"  {unsupervised:.1%} without them (k-means)")
print(f"  {guessing:.1%} by always naming the commoner class")
print(f"The labels are worth {100 * (supervised - unsupervised):+.1f} points here.")

with output.panels(out / "7_clustering.png", 2, width=5.2) as (left, right):
    jaxml.plot.boundary(classifier, X, y, ax=left)
    left.set_title(f"With labels: logistic regression\n{supervised:.0%} of held-out rows right")
    jaxml.plot.clusters(clustering, X, ax=right)
    right.set_title(f"Without: k-means, centroids circled\n{unsupervised:.0%} match the diagnosis")
    right.set(xlim=left.get_xlim(), ylim=left.get_ylim())
    for ax in left, right:
        ax.set(xlabel="mean nucleus radius", ylabel="mean nucleus texture")
