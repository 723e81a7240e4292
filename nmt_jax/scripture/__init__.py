"""The build job: selects and pairs rows, trains, pretranslates, and writes books."""
