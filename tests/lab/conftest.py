"""Fixtures for the lab. See docs/lab.md."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from . import image
from .chroot import Chroot
from .guest import Guest, Image
from .site import Site, provisioned


@pytest.fixture(scope="session")
def lab_tools() -> None:
    # A failure, not a skip: a lab that did not run must not look like one that passed.
    if os.geteuid() != 0:
        pytest.fail("The lab builds root file systems, so it must run as root.", pytrace=False)
    if not all(map(shutil.which, ("mmdebstrap", "qemu-system-x86_64"))):
        pytest.fail("Run tests/lab/install-tools.sh first.", pytrace=False)


@pytest.fixture(scope="session")
def bare_image(lab_tools: None) -> Image:
    return image.bare_image()


@pytest.fixture(scope="session")
def repository(lab_tools: None) -> image.Repository:
    return image.repository()


@pytest.fixture
def bare_guest(bare_image: Image, tmp_path: Path) -> Iterator[Guest]:
    with Guest.start(tmp_path, bare_image) as guest:
        yield guest


@pytest.fixture(scope="module")
def module_guest(bare_image: Image, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Guest]:
    """One guest, bare at first, for a module whose tests build on each other."""
    with Guest.start(tmp_path_factory.mktemp("guest"), bare_image) as guest:
        yield guest


@pytest.fixture
def chroot(lab_tools: None, tmp_path: Path) -> Iterator[Chroot]:
    with Chroot.create(tmp_path) as created:
        yield created


@pytest.fixture(scope="session")
def provisioned_image(
    bare_image: Image, repository: image.Repository, tmp_path_factory: pytest.TempPathFactory
) -> Image:
    return provisioned(bare_image, repository, tmp_path_factory.mktemp("provisioned"))


@pytest.fixture
def site(provisioned_image: Image, repository: image.Repository, tmp_path: Path) -> Iterator[Site]:
    """A provisioned guest of this test's own, `site.guest`, with its inventory and policy."""
    with Guest.start(tmp_path, provisioned_image) as guest:
        yield Site(tmp_path, guest, repository)
