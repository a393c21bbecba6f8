"""Self-contained HTML pages from the templates beside this file. Every value is escaped."""

import functools
from typing import Any

import jinja2

from caps_keras.reports.data_urls import encode_data_url


def render_page(template: str, **values: Any) -> str:
    return _create_environment().get_template(template).render(values)


@functools.cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("caps_keras.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["data_url"] = encode_data_url
    return environment
