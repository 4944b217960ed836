"""Plots, and the HTML reports that are made of them.

plots                                   the public names
response, diagnostics                   plots of a model, through a `view` of one output
study_runs, acquisition                 plots of a study
model_page, verdict                     the report on a model, and its findings in words
study_page, study_verdict               the same for a study
page, style, wording                    what all of them share
"""
