"""What users read: tables, images, figures and the page."""
