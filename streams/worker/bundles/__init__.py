"""Which bundle audits a fleet's runs, and the candidates that audit them in shadow."""
