"""Deleting a model."""

from apiflask import APIBlueprint, EmptySchema

from service.auth import requires
from service.state import writing
from store.blobs import retention

blueprint = APIBlueprint("deletion", __name__, tag="Models")


@blueprint.delete("/models/<name>")
@requires("admin")
@blueprint.output(EmptySchema, status_code=204)
@blueprint.doc(responses={409: "The model has an alias, or an audit that is queued or running"})
def delete_model(name: str) -> str:
    """Delete a model with its audits, policy and waivers

    Its files stay in the blob storage until `weighbridge gc` deletes them.
    """
    with writing() as session:
        retention.delete_model(session, name)
    return ""
