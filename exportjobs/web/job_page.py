"""A job's own page, which shows its progress, downloads its file and leads back.

The HTML holds nothing of the job but its id. An `<export-button>` asks the API for the rest, with the visitor's login.
"""

import re
from html import escape
from urllib.parse import quote, urlencode

from werkzeug.exceptions import NotFound
from werkzeug.wrappers import Response

from exportjobs.store.rows import JOB_ID
from exportjobs.web import plain_page
from exportjobs.web.call import Call
from exportjobs.web.site import Site

NOT_STARTED = "The export was not started"
MESSAGES = (NOT_STARTED, _TITLE := "Your download", _BACK := "Back", _NO_SCRIPT := "This page needs JavaScript.")

_LONGEST_BACK = 2000  # characters, once quoted; gunicorn refuses a request line of twice that
# A browser reads `//host` and `/\host` as another site, and first drops any tab or line break.
_LOCAL_PATH = re.compile(r"/(?![/\\])[^\x00-\x1f]*")


def path(job_id: str, back: str | None = None, language: str | None = None) -> str:
    """The page's address, from the API's root. `back` is where it leads back to, and may be a `Referer`."""
    if back and len(quote(back, safe="")) > _LONGEST_BACK:
        back = back.partition("?")[0][:_LONGEST_BACK]
    query = urlencode({name: value for name, value in (("back", back), ("language", language)) if value})
    return f"/console/jobs/{job_id}{'?' if query else ''}{query}"


def head(root: str, site: Site) -> str:
    """The stylesheet and the script that a page needs once, for any number of `<export-button>` elements."""
    query = f"?{urlencode({'language': site.language})}" if site.language else ""
    source = escape(f"{root}/console/button.js{query}")
    script = f'<script type="module" src="{source}"{plain_page.nonce_attribute(site)}></script>'
    return f"{plain_page.stylesheet(root, site, 'job-page.css')}\n{script}"


def fragment(
    root: str, job_id: str, site: Site, back: str | None = None, back_label: str | None = None, button_class: str = ""
) -> str:
    """The page's content as HTML, for a host's own layout. `back` is shown only if it is a path on this site."""
    gettext = site.translations.gettext
    model = f'<button class="{escape(button_class)}" hidden></button>'  # The element's buttons copy its class.
    lines = [
        head(root, site),
        f'<div class="export-job"><export-button job="{escape(job_id)}">{model}</export-button></div>',
        f"<noscript><p>{escape(gettext(_NO_SCRIPT))}</p></noscript>",
    ]
    if back and _LOCAL_PATH.fullmatch(back):
        lines.append(f'<p class="export-back"><a href="{escape(back)}">{escape(back_label or gettext(_BACK))}</a></p>')
    return "\n".join(lines)


def show(call: Call, job_id: str) -> Response:
    if not JOB_ID.fullmatch(job_id):
        raise NotFound
    root, site = call.link(""), call.site
    # Behind a proxy, the browser's scheme may not be the one that this server sees.
    back = re.sub(rf"(?i)^https?://{re.escape(call.request.host)}(?=/)", "", call.request.args.get("back", ""))
    content = fragment(root, job_id, site, back if _LOCAL_PATH.fullmatch(back) else site.url)
    return plain_page.respond(root, site, site.translations.gettext(_TITLE), content)
