"""What a fitted model says of uncertain inputs.

expectations    `expectation`: one of the `statistics` of the output, over `distributions` of the inputs
sensitivity     `sobol`: each input's share of the output's variance
quadrature      the quasi-random nodes of both, and their error
draws           the model's error at those nodes
notation        distributions written as text
"""
