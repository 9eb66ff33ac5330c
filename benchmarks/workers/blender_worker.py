"""Imports poses.bvh from the working directory into Blender, and prints JSON."""

import json

import bpy

bpy.ops.import_anim.bvh(filepath="poses.bvh", update_scene_fps=True, update_scene_duration=True)
scene, armature = bpy.context.scene, bpy.context.object
heads = {bone.name: [] for bone in armature.pose.bones}
for index in range(1, round(armature.animation_data.action.frame_range[1]) + 1):
    scene.frame_set(index)
    for bone in armature.pose.bones:
        heads[bone.name].append(list(armature.matrix_world @ bone.head))
lengths = [bone.length for bone in armature.data.bones]
print(json.dumps({"fps": scene.render.fps / scene.render.fps_base, "lengths": lengths, "heads": heads}))
