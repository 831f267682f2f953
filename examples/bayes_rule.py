"""A test finds 90% of the ill, and alarms 5% of the healthy. One in a hundred is ill. What does a positive mean?"""

import ulam

ill = ulam.Table([0.99, 0.01], {"ill": [False, True]})
test = ulam.Table(
    [[0.95, 0.05], [0.1, 0.9]], {"ill": [False, True], "test": ["negative", "positive"]}, conditions="ill"
)

joint = ill * test  # the chain rule
print(joint, end="\n\n")

chance = joint.given(test="positive").probability(ill=True)  # Bayes' rule
print(f"P(ill | positive) = {chance:.3f}")
