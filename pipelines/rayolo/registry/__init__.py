"""All that talks to MLflow: references, tracking, versions, lineage, the gate and the pyfunc."""
