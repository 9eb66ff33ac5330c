import re
from datetime import datetime

import numpy as np

from poise.draw.charts import render_time_chart
from poise.draw.html import write_html


def test_a_one_sample_peak_reaches_the_curve_and_the_tooltip():
    values = np.zeros(100_000)
    values[54_321] = 10
    chart = render_time_chart("load", np.arange(len(values)) / 30, {"people": values})
    assert re.search(r"54\d\.\d,0 ", chart) and chart.count("people: 0 to 10") == 1
    assert len(chart) < 40_000


def test_an_origin_labels_round_local_times():
    origin = datetime(2027, 1, 8, 22, 17, 5).astimezone()
    chart = render_time_chart("load", np.array([0.0, 14_400]), {"people": np.ones(2)}, origin=origin)
    assert re.findall(r"x-tick[^>]*>([^<]*)", chart) == ["23:00", "Jan 09", "01:00", "02:00"]
    assert "Jan 08 22:17:05" in chart


def test_text_is_escaped_and_the_page_is_marked(tmp_path):
    name = '"><b>{{ 1 + 1 }}'
    chart = render_time_chart(name, np.zeros(1), {name: np.array([np.nan])}, stacked=True)
    write_html(tmp_path / "page.html", "base.html", title=name, subtitle=name, warnings=[name])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert name not in page + chart and "&lt;b&gt;{{ 1 + 1 }}" in page and "nan" not in chart
    assert '<meta name="generator" content="poise">' in page[:1000]
