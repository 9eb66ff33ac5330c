"""Scales the model to poses.trc in the working directory, solves inverse kinematics, and prints JSON."""

import json

import opensim

opensim.Logger.setLevelString("error")
assert opensim.ScaleTool("scale.xml").run()
model = opensim.Model("scaled.osim")
for coordinate in model.updCoordinateSet():
    coordinate.set_clamped(
        coordinate.get_clamped() and not coordinate.getName().startswith(("pelvis", "arm"))
    )
model.printToXML("scaled.osim")
assert opensim.InverseKinematicsTool("ik.xml").run()
angles, errors = opensim.TimeSeriesTable("poses.mot"), opensim.TimeSeriesTable("poise_ik_marker_errors.sto")
result = {name: angles.getDependentColumn(name).to_numpy().tolist() for name in angles.getColumnLabels()}
print(
    json.dumps(result | {"marker_error": errors.getDependentColumn("marker_error_RMS").to_numpy().tolist()})
)
