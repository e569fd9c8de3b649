"""Model to Report: statistics, rules, shapes, policy, diff and exports."""
