-- Remit refuses to connect as a superuser, whom row security would not bind.
\getenv password DATABASE_PASSWORD
CREATE ROLE remit LOGIN PASSWORD :'password';
CREATE DATABASE remit OWNER remit;
