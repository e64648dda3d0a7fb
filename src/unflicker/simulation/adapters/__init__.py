"""Adapters for SimulEval and simulstream. Each module requires its tool to be installed."""
