# What the site's tree is to hold. Dependencies need no entry.
easyconfigs:
  - welcome-1.0.eb
