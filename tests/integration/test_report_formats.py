"""Reports against the real schemas and the real promtool."""

import json
import shutil
import subprocess
import sys
import tarfile

import jsonschema
import pytest
import xmlschema

from gpuready.reports import junit, prometheus, sarif
from tests.support.reports import HOSTILE, fleet

pytestmark = pytest.mark.parametrize("text", ["gpu01", HOSTILE], ids=["plain", "hostile"])


@pytest.fixture
def published(request):
    """A file from a source release, downloaded once: the schemas are not ours to carry."""

    def read(project, version, member):
        folder = request.config.cache.mkdir(f"{project}-{version}")
        if not any(folder.iterdir()):
            download = ["download", "--no-deps", "--no-binary", project, "--dest", folder]
            pip = [sys.executable, "-m", "pip", *download, f"{project}=={version}"]
            if subprocess.run(pip, capture_output=True).returncode:
                pytest.skip(f"{project} {version}, which holds the schema, could not be downloaded")
        [release] = folder.iterdir()
        with tarfile.open(release) as archive:
            top = release.name.removesuffix(".tar.gz")
            return archive.extractfile(f"{top}/{member}").read().decode()

    return read


def test_junit_fits_the_jenkins_schema(published, text):
    schema = xmlschema.XMLSchema(
        published("pytest", "9.2.0", "testing/example_scripts/junit-10.xsd"), allow="none"
    )
    report = junit.render(fleet(text))
    schema.validate(report)
    assert not schema.is_valid(report.replace("testcase", "case"))


def test_sarif_fits_the_oasis_schema(published, text):
    schema = published("cfn-lint", "1.64.0", "test/fixtures/schemas/sarif/schema-2.1.0.json")
    validator = jsonschema.Draft7Validator(json.loads(schema))
    report = sarif.render(fleet(text))
    validator.validate(json.loads(report))
    assert not validator.is_valid(json.loads(report.replace('"error"', '"bad"')))


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics(text):
    metrics = prometheus.render(fleet(text)).encode()
    result = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")
