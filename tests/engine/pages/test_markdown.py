from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mulligan.engine.job.envelope import Envelope
from mulligan.engine.pages.markdown import text
from mulligan.engine.pages.summary import job_summary
from mulligan.engine.spec.job import JobSpec


@given(st.text(st.sampled_from("`*_[]()<>&#!\\|~ a:/.@é\n"), min_size=1, max_size=40))
def test_users_text_stays_text_in_markdown(users):
    [paragraph] = (
        each for each in MarkdownIt("commonmark").parse(f"Job {text(users)} ran") if each.type == "inline"
    )
    assert {each.type for each in paragraph.children} <= {"text", "code_inline"}
    if "```" not in users:
        assert (
            "".join(each.content for each in paragraph.children).replace(" ", "")
            == f"Job{''.join(users.split())}ran"
        )


def test_a_summary_fits_in_what_temporal_allows():
    spec = JobSpec(name="`` " * 66, queue="é`" * 66, command="x", array=10**6, replicas=256)
    assert len(job_summary(Envelope(spec=spec)).encode()) <= 380
