"""The Gradio page: one HTML component, whose markup, styles and JavaScript modules are in `static`."""

import secrets
from pathlib import Path

import gradio as gr
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from .actions import PageActions
from .api import add_public_api
from .backend import Backend
from .endpoints import add_page_endpoints
from .examples import EXAMPLES
from .middleware import MAX_UPLOAD_BYTES

STATIC_DIRECTORY = Path(__file__).parent / "static"
# The URL differs at each launch, so that no browser mixes cached modules of two releases.
STATIC_ROUTE = Mount(f"/editor-{secrets.token_hex(4)}", StaticFiles(directory=STATIC_DIRECTORY))
# System fonts, so that the page makes no request to a third party.
THEME = gr.themes.Default(
    primary_hue="rose", neutral_hue="zinc", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
).set(body_text_color_subdued="*neutral_500", body_text_color_subdued_dark="*neutral_400")


def _concatenate_files(pattern: str) -> str:
    return "".join(path.read_text("utf-8") for path in sorted(STATIC_DIRECTORY.glob(pattern)))


def build_head() -> str:
    """Return the styles as HTML. Gradio's `css` option rewrites selectors, and does not support nesting."""
    return f"<style>{_concatenate_files('*.css')}</style>"


def build_page(backend: Backend) -> gr.Blocks:
    models = backend.models
    with gr.Blocks(title="Inpaint", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(
            html_template=_concatenate_files("*.html"),
            js_on_load=f"import(new URL('.{STATIC_ROUTE.path}/main.js', location)).then((m) => m.startEditor(props))",
            apply_default_css=False,
            elem_id="editor",
            models=[
                {"name": name, "description": description, "hasFaceModel": bool(models.pipelines[name].face_model)}
                for name, description in models.descriptions.items()
            ],
            examples=[{"caption": example.caption, "thumbnail": example.render_thumbnail()} for example in EXAMPLES],
            maxUploadBytes=MAX_UPLOAD_BYTES,
        )
        add_page_endpoints(PageActions(backend))
        add_public_api(backend)
    return page
