"""Writing a changed model as one XML text that refers to no other file."""

from pathlib import Path

import mujoco
import numpy as np

from polyspan.envs.mujoco.reading import named_errors, read_model

Inertia = mujoco.mjtInertiaFromGeom


def model_xml(source: str | Path, model: mujoco.MjModel) -> str:
    """The XML of `source` with the values of `model`, which was compiled from it and edited."""
    spec = read_model(source).spec
    with named_errors(source):
        if spec.compiler.inertiafromgeom == Inertia.mjINERTIAFROMGEOM_TRUE:
            spec.compiler.inertiafromgeom = Inertia.mjINERTIAFROMGEOM_AUTO  # heed <inertial>
            spec.compile()
        unedited = spec.copy()
        spec.copy_back(model)
        spec.stat = unedited.stat  # the compiler derives it anew
        _inline_assets(spec, model)
        spec.compiler.savecompiled = False  # compiled values would be rounded to six digits
        text: str = spec.to_xml()
    return text


def _inline_assets(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Spell out meshes and height fields. XML cannot hold an image, so each becomes its colour."""
    for mesh in spec.meshes:
        if mesh.file:
            _inline_mesh(mesh, model)
    for field in spec.hfields:
        if field.file:
            heights = model.hfield(field.id).data
            field.name, field.file, field.content_type = model.hfield(field.id).name, "", ""
            field.nrow, field.ncol = heights.shape
            field.userdata = heights.ravel()
    for texture in spec.textures:
        if texture.file or any(texture.cubefiles):
            _flatten_texture(texture, model)
    for skin in spec.skins:
        if skin.file:
            spec.delete(skin)
    spec.meshdir = spec.texturedir = ""


def _inline_mesh(mesh: mujoco.MjsMesh, model: mujoco.MjModel) -> None:
    index, rotation = mesh.id, np.zeros(9)
    vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
    # The compiler has scaled the vertices, and moved them into the mesh's inertial frame.
    mujoco.mju_quat2Mat(rotation, model.mesh_quat[index])
    mesh.uservert = (vertices @ rotation.reshape(3, 3).T + model.mesh_pos[index]).ravel()
    mesh.userface = faces.ravel()
    mesh.scale, mesh.refpos, mesh.refquat = (1, 1, 1), (0, 0, 0), (1, 0, 0, 0)
    mesh.name, mesh.file, mesh.content_type = model.mesh(index).name, "", ""


def _flatten_texture(texture: mujoco.MjsTexture, model: mujoco.MjModel) -> None:
    index = texture.id
    channels, count = model.tex_nchannel[index], model.tex_width[index] * model.tex_height[index]
    pixels = model.tex_data[model.tex_adr[index] :][: count * channels].reshape(-1, channels)
    colour = np.resize(pixels.mean(axis=0), 3) / 255 if len(pixels) else np.full(3, 0.5)
    texture.name, texture.file, texture.content_type = model.texture(index).name, "", ""
    texture.cubefiles = [""] * 6
    texture.builtin, texture.rgb1, texture.rgb2 = mujoco.mjtBuiltin.mjBUILTIN_FLAT, colour, colour
    texture.width = texture.height = 1
    texture.nchannel = 3
