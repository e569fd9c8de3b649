"""The API reference: Swagger UI, served from the files of flask-swagger-ui."""

from importlib.resources import files

from flask import Blueprint, Response, render_template, send_from_directory

from service.auth import requires

blueprint = Blueprint("reference", __name__, url_prefix="/reference")


@blueprint.get("")
@requires("read")
def page() -> str:
    return render_template("reference.html")


@blueprint.get("/swagger-ui-bundle.js", defaults={"name": "swagger-ui-bundle.js"})
@blueprint.get("/swagger-ui.css", defaults={"name": "swagger-ui.css"})
@requires("read")
def asset(name: str) -> Response:
    return send_from_directory(str(files("flask_swagger_ui") / "dist"), name)
